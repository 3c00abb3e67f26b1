apiVersion: v2
name: agent
version: 1.0.0
