name: lorentz
