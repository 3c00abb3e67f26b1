watchesHost: true
