"""Scoring any detector's output: five protocols, error analysis, and confidence intervals."""

from repro.scoring.analysis import Analysis
from repro.scoring.bootstrap import interval
from repro.scoring.degradation_levels import count_levels
from repro.scoring.detections import Detections, map_detections_to_task
from repro.scoring.error_analysis import Outcome, find_most_occluded, outcomes
from repro.scoring.evaluation import evaluate
from repro.scoring.protocols import PROTOCOLS, list_protocols
from repro.scoring.result_files import read_detections, write_visdrone
from repro.scoring.scores import ProtocolScores, score
from repro.scoring.submission import write_submission

__all__ = [
    "PROTOCOLS",
    "Analysis",
    "Detections",
    "Outcome",
    "ProtocolScores",
    "count_levels",
    "evaluate",
    "find_most_occluded",
    "interval",
    "list_protocols",
    "map_detections_to_task",
    "outcomes",
    "read_detections",
    "score",
    "write_submission",
    "write_visdrone",
]
