"""Charts and pages. They read run folders, and training never imports them."""
