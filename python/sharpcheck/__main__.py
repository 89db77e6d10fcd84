import sys

from sharpcheck.cli import main

sys.exit(main())
