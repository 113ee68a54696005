// Package object knows a wanted or live object: its normal form, its digest, its place in the order, its marks, and
// whose it is. It makes no request.
package object

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

type tree = fields.Tree

// Object is a wanted object, normalised. It is held as the JSON that is sent and stored, which is several
// times smaller than its tree; the few steps that need the tree decode it again.
type Object struct {
	Ref    kube.Ref
	Origin manifest.Origin
	Stage  int
	Hook   *record.Hook

	// Resource is where the object is written. It has only a group and version if nothing defines the kind yet.
	Resource kube.Resource
	// Unserved says why the server does not know the kind yet, but will in this run.
	Unserved string

	JSON   []byte
	Digest string

	// These are what its annotations ask for.
	Keep, CreateOnly bool
	Recreate         string
	Ignore           []fields.Path
	// Shared marks a CRD that is used as it is if it is somebody else's.
	Shared bool
	// HasNulls marks a custom resource whose nulls must be judged by its schema.
	HasNulls bool
	// Expires marks a Job that removes itself when it has finished.
	Expires bool
	// Home marks the release's namespace when the caller asked for it and no manifest holds it.
	Home bool

	restartOnConfig bool
	// lostPorts are the names of container ports that were dropped as repeats.
	lostPorts []string
}

// Tree returns the object decoded, for the caller to change.
func (o *Object) Tree() (t fields.Tree) {
	_ = kjson.Unmarshal(o.JSON, &t) // Encode wrote it
	return t
}

// Has reports whether the object's JSON holds a fragment. It is a cheap test that spares decoding.
func (o *Object) Has(fragment string) bool { return bytes.Contains(o.JSON, []byte(fragment)) }

// HasPlaceholder reports whether the object is a Secret with an empty key, which is for others to fill.
func (o *Object) HasPlaceholder() bool { return Is(o.Ref, Secret) && o.Has(`:""`) }

// Entry returns the object's entry in the inventory, as yet without what only the cluster can tell.
func (o *Object) Entry() record.Entry {
	return record.Entry{Version: o.Resource.Version, Stage: o.Stage, Hook: o.Hook != nil, Keep: o.Keep, Shared: o.Shared, Home: o.Home}
}

// Fail returns err, unless it is nil, as a failure of the object.
func (o *Object) Fail(err error) error {
	if err == nil {
		return nil
	}
	return &release.ObjectError{Ref: o.Ref, Origin: o.Origin, Err: err}
}

func (o *Object) set(t tree) (err error) {
	o.JSON, err = Encode(t)
	o.Digest = Digest(o.JSON)
	return err
}

const metadataPrefix = `{"metadata":{`

// Encode writes the metadata first, so that WithMetadata can add a precondition without decoding.
func Encode(t fields.Tree) ([]byte, error) {
	metadata := t["metadata"]
	delete(t, "metadata")
	defer func() { t["metadata"] = metadata }()
	head, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	rest, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	return escapeForYAML(slices.Concat([]byte(metadataPrefix), head[1:], []byte(","), rest[1:])), nil
}

// WithMetadata adds a field to the metadata of what Encode wrote.
func WithMetadata(encoded []byte, key, value string) []byte {
	return slices.Concat(fmt.Appendf(nil, "%s%q:%q,", metadataPrefix, key, value), encoded[len(metadataPrefix):])
}

// escapeForYAML escapes what JSON allows in a string but YAML refuses or folds: the server reads an apply as YAML.
func escapeForYAML(data []byte) []byte {
	unsafe := func(r rune) bool { return (r >= 0x7f && r <= 0x9f) || r == 0xfeff || r == 0xfffe || r == 0xffff }
	has := func(first byte) bool { return bytes.IndexByte(data, first) >= 0 } // far quicker than decoding runes
	if !slices.ContainsFunc([]byte{0x7f, 0xc2, 0xef}, has) || !bytes.ContainsFunc(data, unsafe) {
		return data
	}
	var out bytes.Buffer
	for _, r := range string(data) {
		if unsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.Bytes()
}

// Digest returns 128 bits of the data's SHA-256.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}
