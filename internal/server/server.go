// Package server says which API server a client talks to.
package server

import (
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Keeper is a storage driver that may keep its entries in a cluster.
type Keeper interface {
	// KeptIn reports whether they are in the cluster of that client.
	KeptIn(client kubernetes.Interface) bool
	// KeptAs returns the core resource that holds them, if they are in a cluster.
	KeptAs() string
}

// Address returns the server's URL without any login, or "" if the client does not show it.
func Address(client kubernetes.Interface) string {
	if client == nil {
		return ""
	}
	api, ok := client.CoreV1().RESTClient().(*rest.RESTClient)
	if !ok || api == nil {
		return ""
	}
	u := api.Get().AbsPath().URL()
	u.User, u.RawQuery = nil, ""
	return u.String()
}
