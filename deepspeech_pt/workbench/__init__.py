"""ds-workbench: recordings, their lines and their models in one folder, behind a local page."""
