import sys

from kvsafe.serve.cli import main

sys.exit(main())
