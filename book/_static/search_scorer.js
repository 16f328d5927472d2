// Sphinx scores a page by its best single word and ignores numbers, so most pages tie. This scorer also counts how
// many words of the query are in a result's title, and ranks an API object first only if the query names it.
var Scorer = {
  // Sphinx's default weights.
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,

  query: "",

  listStems(text) {
    const words = text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
    const stemmer = new Stemmer();
    return [...new Set(words.filter((word) => !stopwords.includes(word)).map((word) => stemmer.stemWord(word)))];
  },

  score([documentName, title, , description, score]) {
    const query = Scorer.query.trim().toLowerCase();
    const isObject = description !== null;
    if (isObject) {
      const name = title.toLowerCase();
      return score + (name === query || (query.includes(".") && name.endsWith(`.${query}`)) ? 200 : 0);
    }
    const queryStems = Scorer.listStems(query);
    const titleStems = Scorer.listStems(title);
    const searchedStems = [...titleStems, ...Scorer.listStems(documentName.split("/").at(-2) ?? "")]; // "dgf", "smff"
    const matchCount = queryStems.filter((stem) => searchedStems.includes(stem)).length;
    const queryCoverage = matchCount / (queryStems.length || 1);
    const titleCoverage = matchCount / (titleStems.length || 1);
    return Math.min(score, Scorer.title + 1) + 100 * queryCoverage + 10 * titleCoverage;
  },
};

// Sphinx does not pass the query to `score`.
{
  const runQuery = Search.query;
  Search.query = (query) => runQuery((Scorer.query = query));
}
