package hide_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/manifest"
)

func ExampleTexts() {
	secrets := hide.Strings(manifest.Values{"users": []any{manifest.Values{"password": "hunter2", "pin": "an"}}})
	fmt.Println(hide.Texts(`cannot use hunter2 and "an"`, secrets, strconv.Quote))
	// Output: cannot use *** and "***"
}

func TestLogin(t *testing.T) {
	for location, want := range map[string]string{
		"oci://me:hunter2@host/app@sha256:0":       "oci://host/app@sha256:0",
		"oci://me:hun/ter2@host:5000/app:1":        "oci://host:5000/app:1",
		"https://me:/hunter2@host/app.tgz":         "https://host/app.tgz",
		"https://me:h@n/ter2@host/app.tgz":         "https://host/app.tgz",
		"https://me:hun#ter2@host/app.tgz":         "https://host/app.tgz",
		"https://me:hun?ter2@host/app.tgz":         "https://***",
		"https://me:x@host/app?to=a@b&key=hunter2": "https://***",
		"https://hunter2@host":                     "https://host",
		"https://host:8443/team/charts@v1/app.tgz": "https://host:8443/team/charts@v1/app.tgz",
		"oci://[::1]:5000/app@sha256:0":            "oci://[::1]:5000/app@sha256:0",
		"oci://host:port/app":                      "oci://host:port/app",
		"charts/me@home":                           "charts/me@home",
	} {
		assert.Equal(t, want, hide.Login(location))
	}
}
