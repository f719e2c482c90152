kind: families
name: families
