@if(!debug)

package main

values: {
	replicas: 2
	hosts: ["a", "b"]
	settings: {
		colour: "green"
		size:   "\(replicas*5)"
	}
}
