from penchant.cli import run

raise SystemExit(run())
