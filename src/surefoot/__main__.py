from surefoot._cli.main import main

raise SystemExit(main())
