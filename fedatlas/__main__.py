from fedatlas.cli import main

raise SystemExit(main())
