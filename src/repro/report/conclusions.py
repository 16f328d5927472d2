"""The answers that close a page, computed from the records."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from repro.report import captions
from repro.report.budgets import Budgets
from repro.report.claims import HEADLINES, Claim
from repro.report.gains import UNDERTRAINED_AP50
from repro.report.ledger import PAPERS, Verdict, judge_claim
from repro.report.results import Results, load_published
from repro.report.sheet import NO_MATH_CLASSES, format_label

_EFFECT_PHRASES = {
    "same sign": "significant with the published sign",
    "opposite sign": "significant with the opposite sign",
    "not significant": "not significant",
    "undertrained": "too undertrained to judge",
}


class Conclusion:
    """Computed sentences, rendered as a list under each title of `sections`."""

    def __init__(self, sections: Mapping[str, Sequence[str]]) -> None:
        self.sections = sections or {"No conclusion": ["No profile has records of both rows of a comparison."]}

    def __repr__(self) -> str:
        return "\n".join("\n- ".join((title, *sentences)) for title, sentences in self.sections.items())

    def _repr_html_(self) -> str:
        lists = (
            f'<p class="title">{escape(title)}</p><ul>{"".join(f"<li>{escape(text)}</li>" for text in sentences)}</ul>'
            for title, sentences in self.sections.items()
        )
        return f'<div class="computed {NO_MATH_CLASSES}">{"".join(lists)}</div>'


def write_conclusion(
    budgets: Budgets, table: str, questions: Mapping[str, tuple[str, str]], claims: Sequence[Claim] = ()
) -> Conclusion:
    """Answer `questions` under each profile that has records of `table`, by descending training compute.

    Args:
        budgets: The records.
        table: The table's name.
        questions: For each question, a (row, reference) pair. The answer is yes if the row has the higher AP50.
        claims: Published gains of `table`, whose verdicts are summarized after the answers.
    """
    verdicts = [verdict for claim in claims for verdict in judge_claim(budgets, claim)]
    sections = {}
    for results in budgets.select(table):
        sentences = [
            f"{question} {answer}"
            for question, pair in questions.items()
            if (answer := _answer_question(results, table, *pair))
        ]
        if own_verdicts := [verdict for verdict in verdicts if verdict.results is results]:
            sentences += [*_summarize_verdicts(own_verdicts, len(claims)), *_compare_best_rows(results, table)]
        if not sentences:
            continue
        if results.pool_seed_deviation(table) is None:
            sentences.append("With one seed per row the intervals omit seed variance, so all of this is provisional.")
        sections[format_section_title(results, table)] = sentences
    return Conclusion(sections)


def summarize_headlines(budgets: Budgets) -> Conclusion:
    """Group each paper's headline claims by their effect, at the largest budget that has both rows."""
    leads = {
        "same sign": "Supported",
        "opposite sign": "Reversed",
        "not significant": "Not significant",
        "undertrained": "Too undertrained to judge",
    }
    verdicts = [verdict for claim in HEADLINES for verdict in judge_claim(budgets, claim)[:1]]
    sections = {}
    for paper in PAPERS:
        for results in dict.fromkeys(verdict.results for verdict in verdicts):
            group = [v for v in verdicts if v.results is results and v.claim.table.startswith(paper)]
            sentences = [
                f"{lead}: {'; '.join(headlines)}."
                for effect, lead in leads.items()
                if (headlines := [v.claim.headline for v in group if v.effect.startswith(effect)])
            ]
            if any(verdict.gain.seed_deviation is None for verdict in group):
                sentences.append("These rest on one seed per row, so they are provisional.")
            if group:
                prefix = "NOT EVIDENCE. " if results.profile.generated else ""
                sections[f"{prefix}{paper.upper()}-YOLO, under the {results.profile.name} profile"] = sentences
    return Conclusion(sections)


def format_section_title(results: Results, table: str) -> str:
    """Return the title of a conclusion that is drawn from the records of `table` in `results`."""
    return f"{'NOT EVIDENCE. ' if results.profile.generated else ''}Under the {results.format_title(table)}"


def _answer_question(results: Results, table: str, row: str, reference: str) -> str | None:
    if not (gain := results.gain(table, row, reference)):
        return None
    if gain.min_ap50 < UNDERTRAINED_AP50:
        answer = "Too undertrained to judge"
    else:
        answer = "Yes" if gain.low > 0 else "No, the reverse" if gain.high < 0 else "No significant difference"
    is_published = {row, reference} <= set(load_published(table).index)
    published = f", against the paper's {Claim(table, row, reference).published_gain:+.1f}" if is_published else ""
    return f"{answer}: {gain}{published}."


def _summarize_verdicts(verdicts: list[Verdict], claim_count: int) -> Iterator[str]:
    counts = Counter(verdict.effect.removesuffix(" (one seed)") for verdict in verdicts)
    groups = (f"{counts[effect]} {phrase}" for effect, phrase in _EFFECT_PHRASES.items() if counts[effect])
    coverage = f"{len(verdicts)} of" if len(verdicts) < claim_count else "all"
    yield f"Over {coverage} {claim_count} comparisons: {', '.join(groups)}."
    if undecided_count := sum((v.effect, v.size) == ("not significant", "consistent") for v in verdicts):
        yield f"In {undecided_count} of them our interval contains zero and the published gain, so either may be true."
    if excluded := [verdict for verdict in verdicts if verdict.size.startswith("ours is")]:
        gains = (f"{v.claim.comparison} ({v.claim.published_gain:+.1f}; ours {v.gain.points:+z.1f})" for v in excluded)
        yield f"Our interval excludes the published gain of {', '.join(gains)}."
    elif any(verdict.size == "consistent" for verdict in verdicts):
        yield "Every published gain that we can judge lies inside our interval."


def _compare_best_rows(results: Results, table: str) -> Iterator[str]:
    """Yield a sentence on which rows outscore the paper's best row, if that row has a record."""
    ours, published_best = results.frame(table)["ap50"], str(load_published(table)["ap50"].idxmax())
    if published_best not in ours:
        return
    name, higher = format_label(published_best), ours[ours > ours[published_best]].sort_values(ascending=False)
    if higher.empty:
        yield f"The paper's best row, {name}, also has the highest AP50 of our {len(ours)} rows."
    elif gain := results.gain(table, str(higher.index[0]), published_best):
        yield (
            f"The paper's best row, {name}, is outscored here by {captions.format_labels(higher.index)}. The lead "
            f"of {format_label(higher.index[0])} is {gain}, which is {'' if gain.low > 0 else 'not '}significant."
        )
