"""From installed plugins to released results: task, qualification, ladder, worker, runner."""
