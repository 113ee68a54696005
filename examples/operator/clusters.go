package main

import (
	"context"
	"crypto/sha256"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit"
)

const maxClusters = 256

// clusters keeps one client for each cluster, so that its releases share connections, discovery and a bound on
// the requests in flight. A kubeconfig that is rotated gets a new client, and the old one ages out.
type clusters struct {
	own     *davit.Client
	others  *lru.Cache
	secrets client.Reader
	options []davit.ClientOption
}

func newClusters(cfg *rest.Config, secrets client.Reader, options ...davit.ClientOption) (*clusters, error) {
	own, err := davit.New(cfg, options...)
	return &clusters{own: own, others: lru.New(maxClusters), secrets: secrets, options: options}, err
}

func (c *clusters) clientFor(ctx context.Context, rel *Release) (*davit.Client, error) {
	if rel.Spec.KubeconfigSecret == "" {
		return c.own, nil
	}
	var secret corev1.Secret
	if err := c.secrets.Get(ctx, client.ObjectKey{Namespace: rel.Namespace, Name: rel.Spec.KubeconfigSecret}, &secret); err != nil {
		return nil, err
	}
	kubeconfig := secret.Data["kubeconfig"]
	key := sha256.Sum256(kubeconfig)
	if known, ok := c.others.Get(key); ok {
		return known.(*davit.Client), nil
	}
	cfg, err := parseKubeconfig(kubeconfig)
	if err != nil {
		return nil, errors.Wrapf(err, `the key "kubeconfig" of Secret %s`, secret.Name)
	}
	other, err := davit.New(cfg, c.options...)
	if err == nil {
		c.others.Add(key, other)
	}
	return other, err
}

// parseKubeconfig takes inline credentials only. Whoever writes the Secret must not be able to run a program in
// the operator's pod, or to have its token file sent to a server of their own.
func parseKubeconfig(data []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New("it is not a kubeconfig") // the parser's error could quote a credential
	}
	for _, user := range file.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil {
			return nil, errors.New("it runs a credential plugin: use a token or a certificate")
		}
	}
	for _, path := range clientcmd.GetConfigFileReferences(file) {
		if *path != "" {
			return nil, errors.New("it refers to a file: put the data inline")
		}
	}
	return clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
