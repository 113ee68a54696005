package engine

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

// object is a wanted object, normalised. It is held as the JSON that is sent and stored, which is several
// times smaller than its tree; the few steps that need the tree decode it again.
type object struct {
	ref    kube.Ref
	origin manifest.Origin
	stage  int
	hook   *record.Hook

	// resource is where the object is written. It has only a group and version if nothing defines the kind yet.
	resource kube.Resource
	// unserved says why the server does not know the kind yet, but will in this run.
	unserved string

	json   []byte
	digest string

	keep, createOnly, restartOnConfig bool
	recreate                          string
	ignore                            []fields.Path
	// hasNulls marks a custom resource whose nulls must be judged by its schema.
	hasNulls bool
	// expires marks a Job that removes itself when it has finished.
	expires bool
	// lostPorts are the names of container ports that were dropped as repeats.
	lostPorts []string
	// home marks the release's namespace when the caller asked for it and no manifest holds it.
	home bool
}

func (o *object) tree() tree {
	var t tree
	_ = kjson.Unmarshal(o.json, &t) // encode wrote it
	return t
}

func (o *object) set(t tree) (err error) {
	o.json, err = encode(t)
	o.digest = digest(o.json)
	return err
}

func (o *object) fail(err error) error {
	if err == nil {
		return nil
	}
	return &release.ObjectError{Ref: o.ref, Origin: o.origin, Err: err}
}

const metadataPrefix = `{"metadata":{`

// encode writes the metadata first, so that withMetadata can add a precondition without decoding.
func encode(t tree) ([]byte, error) {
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

func withMetadata(encoded []byte, key, value string) []byte {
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

// digest returns 128 bits of the data's SHA-256.
func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}
