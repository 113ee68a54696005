package oci

import (
	"os"
	"path/filepath"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
)

// Cache is a folder of layers named by digest, which processes may share. The empty Cache keeps nothing.
// A cache that is damaged or cannot be written costs a download and is never an error.
type Cache string

func (c Cache) path(layer ocispec.Descriptor) string {
	return filepath.Join(string(c), layer.Digest.Algorithm().String()+"-"+layer.Digest.Encoded())
}

func (c Cache) get(layer ocispec.Descriptor) ([]byte, bool) {
	if c == "" {
		return nil, false
	}
	f, err := os.Open(c.path(layer))
	if err != nil {
		return nil, false
	}
	defer func() { _ = f.Close() }()
	data, err := content.ReadAll(f, layer)
	return data, err == nil
}

func (c Cache) put(layer ocispec.Descriptor, data []byte) {
	if c == "" || os.MkdirAll(string(c), 0o700) != nil {
		return
	}
	f, err := os.CreateTemp(string(c), ".partial-*")
	if err != nil {
		return
	}
	_, err = f.Write(data)
	if f.Close() != nil || err != nil || os.Rename(f.Name(), c.path(layer)) != nil {
		_ = os.Remove(f.Name())
	}
}
