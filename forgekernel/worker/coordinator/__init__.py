"""The job's main process. It starts the judge and the subjects and has them take turns. It never imports torch."""
