"""A run's report as one HTML file, with no script and nothing to fetch."""

from deepspeech_pt.evaluation.html_report.page import write_html_report

__all__ = ["write_html_report"]
