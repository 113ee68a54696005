package mask

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

type login struct{ Auth, Password, IdentityToken, RegistryToken string }

// credentials returns the passwords within a Secret's value that is a URL or the logins of an image pull secret.
// A program takes those apart, and then prints the parts.
func credentials(encoded string) (parts []string) {
	raw, _ := base64.StdEncoding.DecodeString(encoded) // what does not decode has none
	if u, err := url.Parse(strings.TrimSpace(string(raw))); err == nil && u.User != nil {
		password, _ := u.User.Password()
		parts = append(parts, password)
	}
	var config struct{ Auths map[string]login }
	if json.Unmarshal(raw, &config) == nil && config.Auths == nil {
		_ = json.Unmarshal(raw, &config.Auths) // the older .dockercfg, or something else
	}
	for _, l := range config.Auths {
		pair, _ := base64.StdEncoding.DecodeString(l.Auth)
		_, password, _ := strings.Cut(string(pair), ":")
		parts = append(parts, l.Auth, l.Password, l.IdentityToken, l.RegistryToken, password)
	}
	return slices.DeleteFunc(parts, func(part string) bool { return part == "" })
}
