package faults

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

// tlsListener is a node's encrypted port, which demands a client certificate.
type tlsListener struct {
	address, config string
	dir             string
	// Each file holds a certificate and its key. The node shows and trusts the first.
	trusted, stranger string
}

func newTLSListener(t *testing.T) tlsListener {
	dir, err := os.MkdirTemp("", "warren-tls-") // outlives t
	rt.Must(t, err)
	l := tlsListener{dir: dir, address: fmt.Sprintf("127.0.0.1:%d", servers.FreePort())}
	l.trusted, l.stranger = writeCertificate(t, dir, "trusted"), writeCertificate(t, dir, "stranger")
	l.config = fmt.Sprintf("listeners.ssl.1 = %s\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n", l.address)
	for option, file := range map[string]string{"cacertfile": l.trusted + ".ca", "certfile": l.trusted, "keyfile": l.trusted} {
		l.config += fmt.Sprintf("ssl_options.%s = %s\n", option, file)
	}
	return l
}

func (l tlsListener) remove() { _ = os.RemoveAll(l.dir) }

// writeCertificate writes a certificate for 127.0.0.1 with its key and, under
// the same name with ".ca" added, the new authority that signed it.
func writeCertificate(t *testing.T, dir, name string) string {
	file := filepath.Join(dir, name)
	issue := func(file string, template, parent *x509.Certificate, signer *ecdsa.PrivateKey) *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		rt.Must(t, err)
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		cert, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), cmp.Or(signer, key))
		rt.Must(t, err)
		text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
		if signer != nil {
			der, err := x509.MarshalPKCS8PrivateKey(key)
			rt.Must(t, err)
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
		}
		rt.Must(t, os.WriteFile(file, text, 0o600))
		return key
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: name + " CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	issue(file, leaf, ca, issue(file+".ca", ca, ca, nil))
	return file
}
