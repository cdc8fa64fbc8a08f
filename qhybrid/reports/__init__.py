"""HTML pages, tables and figures that present results. The entry point is `contents.report`."""
