name: fedper
