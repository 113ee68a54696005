package input

import (
	"bytes"
	"regexp"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"
)

// CheckDecryptedEnv refuses an env file with a value that SOPS has encrypted.
func CheckDecryptedEnv(name string, text []byte) error {
	const start = "ENC[AES256_GCM,"
	if bytes.Contains(text, []byte(start)) && regexp.MustCompile(`(?m)^[^#=\n]+=[ \t]*["']?`+regexp.QuoteMeta(start)).Match(text) {
		return encrypted(name)
	}
	return nil
}

// CheckDecrypted refuses a YAML document that has the metadata of SOPS.
func CheckDecrypted(name string, root *yaml.Node) error {
	if Value(Value(root, "sops"), "mac") != nil {
		return encrypted(name)
	}
	return nil
}

func encrypted(name string) error {
	return Error(name, 0, errors.New("the file is encrypted with SOPS: decrypt it first, as with sops --decrypt"))
}
