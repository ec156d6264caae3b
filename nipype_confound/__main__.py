from nipype_confound.cli import main

raise SystemExit(main())
