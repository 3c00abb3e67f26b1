watchesHost: false
