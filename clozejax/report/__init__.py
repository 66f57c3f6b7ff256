"""Builds reports: HTML pages that hold no script and load nothing, and CSV for spreadsheets."""
