"""Run a job: start the checker and the runners, and send them requests in turn. This process never imports torch."""
