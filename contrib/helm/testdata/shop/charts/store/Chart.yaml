apiVersion: v2
name: store
version: 2.3.0
