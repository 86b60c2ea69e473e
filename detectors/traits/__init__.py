"""The 24 traits of the multi-tier paper, each a written rule over a file's facts or a run's behaviour."""
