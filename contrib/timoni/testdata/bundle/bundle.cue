_shop: {
	module: url: "file://../shop"
	namespace: "shop"
}

bundle: {
	apiVersion: "v1alpha1"
	name:       "shop"
	instances: {
		web: _shop & {values: replicas: 1 @timoni(runtime:number:REPLICAS)}
		admin: _shop
	}
}
