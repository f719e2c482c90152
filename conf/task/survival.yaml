name: survival
