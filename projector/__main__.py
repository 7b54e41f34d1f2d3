import sys

from projector.cli.main import main

sys.exit(main())
