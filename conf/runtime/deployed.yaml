name: deployed
