"""Prints results published from real cards beside the virtual GPU's. Usage: published.py [WORD]

WORD is "peaks", "outcomes", or a part of a program's name. Exits with 1 if a target is missed.
"""

import collections
import functools
import sys

import measure
import rows


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def card_of(row):
    return row.machine["card"] + (f" × {row.machine['ranks']}" if "ranks" in row.machine else "")


def compare_peaks(chosen):
    """Returns whether 95% of the whole models' peaks are within 1%."""
    peaks = functools.cache(measure.peaks)
    hits = []
    print_head("Program", "Card", "Peak", "Published", "Virtual", "Difference")
    for row in chosen:
        ours = peaks(row.program, **row.machine)[row.figure] / rows.UNITS[row.unit]
        difference = ours / row.published - 1
        is_hit = abs(difference) <= 0.01
        if row in rows.WHOLE_MODELS:
            hits.append(is_hit)
        sizes = f"{row.published} {row.unit}", f"{ours:.0f}" if row.unit == "B" else f"{ours:.6g}"
        remark = "" if is_hit else ", a miss"
        print_row(row.program, card_of(row), row.figure, *sizes, f"{difference:+.2%}{remark}")
    print(f"\n{sum(hits)} of {len(hits)} whole-model peaks are within 1%. The target is 95%.")
    return sum(hits) >= 0.95 * len(hits)


def verdict_of(answer):
    if answer.fits is None:
        return "inconclusive"
    if answer.fits and not answer.fits_high_margin:
        return "fits with the usual margin"
    return "fits" if answer.fits else "does not fit"


def compare_outcomes(chosen):
    """Returns whether no failure gets a plain "fits", and at most a fifth are inconclusive."""
    counts = collections.Counter()
    print_head("Program", "Card", "Published", "Verdict", "Allocated GiB", "Reserved GiB")
    for row in chosen:
        answer = measure.answer(row.program, **row.machine)
        published, verdict = "ran" if row.ran else "failed", verdict_of(answer)
        if row.program in rows.NOT_FOR_MEMORY:
            published = "failed, not for memory"
        counts[published, verdict] += 1
        remark = ", a miss" if answer.fits not in (None, row.ran) else ""
        sizes = (f"{size / 2**30:.2f}" for size in (answer.allocated, answer.reserved))
        print_row(row.program, card_of(row), published, verdict + remark, *sizes)
    print_head("Published", "Verdict", "Count")
    for (published, verdict), count in sorted(counts.items()):
        print_row(published, verdict, str(count))
    false_fits = counts["failed", "fits"]
    inconclusive = sum(count for key, count in counts.items() if key[1] == "inconclusive")
    print(f'\n{false_fits} that ran out of memory got a plain "fits". The target is none.')
    print(f"{inconclusive} of {len(chosen)} are inconclusive. The target is at most a fifth.")
    return false_fits == 0 and 5 * inconclusive <= len(chosen)


def main(word=""):
    parts = [
        ("peaks", rows.SINGLE_OPS + rows.WHOLE_MODELS, compare_peaks),
        ("outcomes", rows.OUTCOMES, compare_outcomes),
    ]
    met = [
        compare(chosen)
        for name, table, compare in parts
        if (chosen := [row for row in table if word == name or word in row.program])
    ]
    return not all(met) if met else f"no program has {word!r} in its name"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
