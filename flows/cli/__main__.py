from trendlink.flows.cli import main

raise SystemExit(main())
