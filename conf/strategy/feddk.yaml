name: feddk
