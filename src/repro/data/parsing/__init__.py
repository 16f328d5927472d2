"""Parsers that the dataset and result readers share: delimited text, box formats and image sizes."""
