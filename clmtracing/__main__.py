import sys

from clmtracing.cli import main

sys.exit(main())
