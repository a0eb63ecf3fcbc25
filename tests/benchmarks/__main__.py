"""Check the kernels on this machine's GPU, and time them beside their rivals."""

from tests.benchmarks.command import main

raise SystemExit(main())
