apiVersion: v2
name: crds
description: The CustomResourceDefinitions, as `kanon crds` prints them
version: 0.1.0
