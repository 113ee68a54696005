package manifest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/manifest"
)

const (
	ciphertext = "ENC[AES256_GCM,data:c2VjcmV0,iv:aXY=,tag:dGFn,type:str]"
	sopsBlock  = "sops:\n  mac: " + ciphertext + "\n  version: 3.9.0\n"
)

func requireSOPS(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, manifest.ErrInvalid)
	require.ErrorContains(t, err, "SOPS")
	require.NotContains(t, err.Error(), "c2VjcmV0")
}

// takingValues is a source that takes values, and has the given objects and defaults.
func takingValues(t *testing.T, text string, defaults manifest.Values) manifest.Source {
	return manifest.SourceFunc(func(_ context.Context, in manifest.Input) (*manifest.Bundle, error) {
		b := manifest.NewBundle(parse(t, text))
		b.Values = manifest.ResolveValues(defaults, in.Values)
		return b, nil
	})
}

func TestEncryptedValuesAreRefused(t *testing.T) {
	for _, text := range []string{
		"password: " + ciphertext + "\n" + sopsBlock,
		"plain: 1\n---\nlist:\n- " + ciphertext + "\n" + sopsBlock,
		`{"db": {"password": "` + ciphertext + `"}, "sops": {"version": "3.9.0"}}`,
		"password: ENC[c2VjcmV0]\nsops: {}",
	} {
		_, err := manifest.ParseValues("secrets.yaml", []byte(text))
		requireSOPS(t, err)
		assert.ErrorContains(t, err, "secrets.yaml: ")
	}

	whole := manifest.Values{"password": ciphertext, "sops": map[string]string{"mac": ciphertext}}
	part := manifest.Values{"db": manifest.Values{"passwords": []string{ciphertext}}}
	for _, given := range []manifest.Values{whole, part, {"db": whole}} {
		_, err := manifest.Render(t.Context(), takingValues(t, widget, nil), manifest.Input{Values: given})
		requireSOPS(t, err)
	}
	requireSOPS(t, refusal(t, takingValues(t, widget, whole)))
}

func TestEncryptedManifestsAreRefused(t *testing.T) {
	for _, text := range []string{
		"apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: " + ciphertext + "\n" + sopsBlock,
		"apiVersion: " + ciphertext + "\nkind: " + ciphertext + "\nmetadata:\n  name: " + ciphertext + "\n" + sopsBlock,
		"apiVersion: v1\nkind: List\nitems: []\n" + sopsBlock,
	} {
		requireSOPS(t, refusal(t, documents(text)))
	}
	requireSOPS(t, refusal(t, manifest.Objects(&unstructured.Unstructured{Object: map[string]any{"kind": "Secret", "sops": map[string]any{"mac": ciphertext}}})))
}

func TestWhatIsDecryptedInTheClusterPasses(t *testing.T) {
	const forOperator = "apiVersion: example.com/v1\nkind: SopsSecret\nmetadata: {name: a}\n" + sopsBlock
	for text, given := range map[string]manifest.Values{
		forOperator: {"secret": manifest.Values{"sops": manifest.Values{"mac": ciphertext}}},
		widget:      {"sops": manifest.Values{"enabled": true}},
		configMap("a") + "data: {file: 'password: " + ciphertext + "'}": {"password": "ENC[PKCS7,abc]"},
	} {
		_, err := manifest.Render(t.Context(), takingValues(t, text, nil), manifest.Input{Values: given})
		assert.NoError(t, err, text)
	}
}
