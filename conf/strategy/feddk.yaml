name: feddk
compare: labels
