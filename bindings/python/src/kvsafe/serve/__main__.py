import sys

from kvsafe.serve._cli import main

sys.exit(main())
