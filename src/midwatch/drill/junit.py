"""A scorecard as JUnit XML. `unknown` is an error, so that no CI takes it for a pass."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from midwatch.drill.results import Scorecard, counts

_TAGS = {"fail": "failure", "unknown": "error", "skipped": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(card: Scorecard) -> str:
    root = Element("testsuites", name="midwatch drill", time=str(card.seconds))
    for target in card.targets:
        scenarios = card.of(target).values()
        verdicts = [scored.verdict for scored in scenarios]
        totals = {
            "tests": len(verdicts),
            "failures": verdicts.count("fail"),
            "errors": verdicts.count("unknown"),
            "skipped": verdicts.count("skipped"),
        }
        attributes = {name: str(count) for name, count in totals.items()}
        suite = SubElement(root, "testsuite", attributes, name=card.title(target))
        for scored in scenarios:
            case = SubElement(suite, "testcase", name=scored.name, time=str(scored.seconds))
            case.set("classname", f"{target}.{scored.group}")
            if tag := _TAGS.get(scored.verdict):
                SubElement(case, tag, message=scored.reason).text = scored.log
            SubElement(case, "system-out").text = "\n".join((counts(scored), *scored.notes))
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
