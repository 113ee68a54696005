package helm

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/crypto/bcrypt"
)

// arguments identifies what the function was called with.
func (c *call) arguments() string {
	return digestOf(fmt.Appendf(nil, "%s %q %d %q", c.Func, c.Texts, c.Ints, c.Lists))
}

// String leaves out the arguments that may be secret.
func (c *call) String() string {
	if c.Kind == kindText && len(c.Ints) > 0 {
		return c.Func + " " + strconv.Itoa(c.Ints[0])
	}
	return c.Func
}

// check refuses the arguments at which the real function would panic, or take all memory.
func (c *call) check() error {
	switch {
	case c.Kind == kindNumber && (c.Ints[1] <= c.Ints[0] || c.Ints[1]-c.Ints[0] < 0):
		return errors.New("the range is empty or too wide")
	case c.Kind == kindText && len(c.Ints) > 0 && (c.Ints[0] < 0 || c.Ints[0] > maxGeneratedBytes):
		return errors.Errorf("the length is not between 0 and %d", maxGeneratedBytes)
	}
	return nil
}

// authority returns the certificate and key that are to sign, or nil.
func (c *call) authority() parts {
	if !strings.HasPrefix(c.Func, "genSigned") {
		return nil
	}
	return c.Texts[1:3]
}

// standIn returns a value that looks like the real one, costs nothing, and is the same whenever the call is.
// Changing other changes it, and so does any change of the arguments. It is no secret, and is never deployed.
func (c *call) standIn(funcs template.FuncMap, other bool) (parts, error) {
	seed, step := sha256.Sum256(fmt.Append(nil, c.id(), c.arguments())), 0
	if other {
		step = 1
	}
	random := rand.New(rand.NewChaCha8(seed))
	// There are no capitals, so that the text is still found after "lower".
	const letters, digits = "abcdefghijklmnopqrstuvwxyz", "0123456789"
	text := func(alphabet string, length int) string {
		out := make([]byte, length)
		for i := range out {
			out[i] = alphabet[(random.IntN(len(alphabet))+step)%len(alphabet)]
		}
		return string(out)
	}
	switch c.Func {
	case "randAlpha", "randAlphaNum", "randAscii":
		return parts{text(letters, c.Ints[0])}, nil
	case "randNumeric":
		return parts{text(digits[1:], c.Ints[0])}, nil
	case "randBytes":
		return parts{base64.StdEncoding.EncodeToString([]byte(text(letters, c.Ints[0])))}, nil
	case "uuidv4":
		hex := text(digits+"abcdef", 30)
		return parts{hex[:8] + "-" + hex[8:12] + "-4" + hex[12:15] + "-8" + hex[15:18] + "-" + hex[18:]}, nil
	case "randInt":
		width := c.Ints[1] - c.Ints[0]
		return parts{strconv.Itoa(c.Ints[0] + (random.IntN(width)+step)%width)}, nil
	case "shuffle":
		runes := []rune(c.Texts[0])
		slices.Reverse(runes)
		step = min(step, len(runes))
		return parts{string(runes[step:]) + string(runes[:step])}, nil
	case "bcrypt":
		return parts{"$2a$10$" + text(letters, 53)}, nil
	case "htpasswd":
		return parts{c.Texts[0] + ":$2a$10$" + text(letters, 53)}, nil
	case "encryptAES": // a template may decrypt it
		return c.make(funcs)
	}
	key := ed25519.NewKeyFromSeed([]byte(text(letters, ed25519.SeedSize)))
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	keyText := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	if c.Kind == kindKey {
		return parts{keyText}, nil
	}
	if strings.HasSuffix(c.Func, "WithKey") {
		keyText = c.Texts[len(c.Texts)-1]
	}
	cert := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err = x509.CreateCertificate(bytes.NewReader(nil), cert, cert, key.Public(), key)
	return parts{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), keyText}, err
}

// fits reports whether a value can stand for the call. A random text always does, whatever its length: to replace it
// is what locks an application out.
func (c *call) fits(funcs template.FuncMap, value parts) bool {
	switch text := value[0]; c.Kind {
	case kindNumber:
		n, err := strconv.Atoi(text)
		return err == nil && c.Ints[0] <= n && n < c.Ints[1]
	case kindShuffle:
		return slices.Equal(slices.Sorted(slices.Values([]rune(text))), slices.Sorted(slices.Values([]rune(c.Texts[0]))))
	case kindHash:
		hash, named := text, true
		if c.Func == "htpasswd" {
			hash, named = strings.CutPrefix(text, c.Texts[0]+":")
		}
		cost, _ := bcrypt.Cost([]byte(hash))
		const bearable = 14 // each step doubles the time
		return named && cost <= bearable && bcrypt.CompareHashAndPassword([]byte(hash), []byte(c.Texts[len(c.Texts)-1])) == nil
	case kindCipher:
		return decrypts(funcs, c.Texts[0], text, c.Texts[1])
	case kindKey:
		block, _ := pem.Decode([]byte(text))
		prefix := map[string]string{"": "RSA ", "rsa": "RSA ", "dsa": "DSA ", "ecdsa": "EC "}[c.Texts[0]]
		return block != nil && block.Type == prefix+"PRIVATE KEY"
	case kindCertificate:
		return c.fitsCertificate(text, value[1])
	}
	return true
}

// decrypts recovers, because sprig panics at a text that the password does not open.
func decrypts(funcs template.FuncMap, password, encrypted, want string) (ok bool) {
	defer func() { ok = recover() == nil && ok }()
	plain, err := funcs["decryptAES"].(func(string, string) (string, error))(password, encrypted)
	return err == nil && plain == want
}

// fitsCertificate takes an empty key for one that is not known, as that of an authority which only signs.
func (c *call) fitsCertificate(text, key string) bool {
	cert := parseCertificate(text)
	if cert == nil || cert.Subject.CommonName != c.Texts[0] || cert.IsCA != strings.HasPrefix(c.Func, "genCA") ||
		(cert.NotAfter.Sub(cert.NotBefore)-time.Duration(c.Ints[0])*24*time.Hour).Abs() > time.Minute {
		return false
	}
	if len(c.Lists) > 0 && (!slices.Equal(cert.DNSNames, c.Lists[1]) ||
		!slices.EqualFunc(cert.IPAddresses, c.Lists[0], func(ip net.IP, want string) bool { return ip.Equal(net.ParseIP(want)) })) {
		return false
	}
	keys := []string{key}
	if strings.HasSuffix(c.Func, "WithKey") {
		keys = append(keys, c.Texts[len(c.Texts)-1])
	}
	for _, key := range keys {
		if _, err := tls.X509KeyPair([]byte(text), []byte(key)); key != "" && err != nil {
			return false
		}
	}
	signer := cert
	if ca := c.authority(); ca != nil {
		signer = parseCertificate(ca[0])
	}
	return signer != nil && bytes.Equal(cert.RawIssuer, signer.RawSubject) &&
		signer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// parseCertificate returns nil for anything else.
func parseCertificate(text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes)
	return cert
}
