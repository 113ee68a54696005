package schema

#Object: {
	apiVersion: string
	kind:       string
	metadata: {
		name:      string
		namespace: string
		annotations?: [string]: string
	}
	...
}
