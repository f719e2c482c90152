name: flatland
