package spring_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/spring"
)

const storePassword = "changeit"

// selfSigned returns a certificate for the name localhost, but not for its address.
func selfSigned(t *testing.T, name string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func asPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// stores writes the client's key, and whom it trusts, in every format.
func stores(t *testing.T, client, trusted tls.Certificate) []string {
	keys, err := pkcs12.Modern.Encode(client.PrivateKey, client.Leaf, nil, storePassword)
	must(t, err)
	trust, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{trusted.Leaf}, storePassword)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(client.PrivateKey)
	must(t, err)
	jks := keystore.New()
	must(t, jks.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: trusted.Leaf.Raw}}))
	must(t, jks.SetPrivateKeyEntry("me", keystore.PrivateKeyEntry{PrivateKey: private, CertificateChain: []keystore.Certificate{{Type: "X509", Content: client.Leaf.Raw}}}, []byte(storePassword)))
	var both bytes.Buffer
	must(t, jks.Store(&both, []byte(storePassword)))
	encrypted, err := pkcs8.MarshalPrivateKey(client.PrivateKey, []byte(storePassword), nil)
	must(t, err)
	return []string{
		"keys.p12", string(keys), "trust.p12", string(trust), "both.jks", both.String(),
		"ca.crt", "\ufeff" + strings.ReplaceAll(asPEM("CERTIFICATE", trusted.Leaf.Raw), "\n", "\r\n"), "me.crt", asPEM("CERTIFICATE", client.Leaf.Raw),
		"me.key", asPEM("PRIVATE KEY", private), "encrypted.key", asPEM("ENCRYPTED PRIVATE KEY", encrypted),
	}
}

// terminateTLS stands in front of the broker, and returns its port.
func terminateTLS(t *testing.T, broker string, server, client tls.Certificate) int {
	clients := x509.NewCertPool()
	clients.AddCert(client.Leaf)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{server}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert})
	must(t, err)
	var tasks sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); tasks.Wait() })
	pipe := func(to, from net.Conn) { tasks.Go(func() { _, _ = io.Copy(to, from); _ = to.Close() }) }
	tasks.Go(func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			back, err := net.Dial("tcp", broker)
			if err != nil {
				t.Error(err)
				return
			}
			pipe(front, back)
			pipe(back, front)
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

func TestTLS(t *testing.T) {
	t.Parallel()
	u, err := url.Parse(rabbittest.URL(t))
	must(t, err)
	server, client := selfSigned(t, "server"), selfSigned(t, "client")
	port := terminateTLS(t, u.Host, server, client)
	trusting, wary := stores(t, client, server), stores(t, client, selfSigned(t, "another"))
	absolute := filepath.Join(write(t, trusting...), "both.jks")

	const usual = "key-store: 'classpath:keys.p12', trust-store: both.jks"
	for _, c := range []struct {
		host, ssl string
		files     []string
		want      string
	}{
		{"localhost", usual, trusting, "<nil>"},
		{"localhost", "key-store: 'file:" + absolute + "', key-store-type: JKS, trust-store: 'classpath:/trust.p12', algorithm: TLSv1.3", trusting, "<nil>"},
		{"localhost", usual, wary, "unknown authority"},
		{"localhost", "trust-store: both.jks", trusting, "certificate required"},
		{"127.0.0.1", usual, trusting, "cannot validate certificate for 127.0.0.1"},
		{"127.0.0.1", usual + ", verify-hostname: false", trusting, "<nil>"},
		{"127.0.0.1", usual + ", verify-hostname: false", wary, "unknown authority"},
		{"127.0.0.1", "key-store: keys.p12, validate-server-certificate: false", wary, "<nil>"},
	} {
		text := fmt.Sprintf("spring.rabbitmq:\n  addresses: amqps://%v@%s:%d%s\n  ssl: {%s, key-store-password: %s, trust-store-password: %[6]s}", u.User, c.host, port, u.Path, c.ssl, storePassword)
		conn, err := load(t, write(t, append([]string{"application.yml", text}, c.files...)...)).Dial(t.Context())
		if err == nil {
			must(t, conn.Close())
		}
		if c.want == "certificate required" && err != nil {
			continue // the refusal may come as an alert or as a reset
		}
		mentions(t, err, c.want)
	}

	for ssl, want := range map[string]string{
		"key-store: keys.p12, key-store-password: wrong": "check key-store-password",
		"trust-store: both.jks, trust-store-password: x": "check trust-store-password",
		"trust-store: missing.jks":                       "application.yml:1: spring.rabbitmq.ssl.trust-store: cannot be read from ",
		"key-store: keys.p12, key-store-type: PKCS11":    "only PKCS12 and JKS",
	} {
		_, err := spring.Load(write(t, append([]string{"application.yml", "spring.rabbitmq.ssl: {enabled: true, " + ssl + "}"}, trusting...)...), quiet)
		mentions(t, err, want)
	}
}

func TestSSLBundles(t *testing.T) {
	t.Parallel()
	u, err := url.Parse(rabbittest.URL(t))
	must(t, err)
	server, client := selfSigned(t, "server"), selfSigned(t, "client")
	port, files := terminateTLS(t, u.Host, server, client), stores(t, client, server)
	ca := asPEM("CERTIFICATE", server.Leaf.Raw)

	const identity, roots = "keystore: {certificate: me.crt, private-key: 'classpath:me.key'}", "truststore.certificate: 'classpath:ca.crt'"
	for bundle, want := range map[string]string{
		"pem.mq: {" + identity + ", " + roots + ", protocol: TLSv1.3}":                                                             "<nil>",
		fmt.Sprintf("pem.mq: {%s, truststore.certificate: %q}", identity, ca):                                                      "<nil>",
		"pem.mq: {" + identity + ", truststore.certificate: 'base64:" + base64.StdEncoding.EncodeToString([]byte(ca)) + "'}":       "<nil>",
		"pem.mq: {keystore: {certificate: me.crt, private-key: encrypted.key, private-key-password: changeit}, " + roots + "}":     "<nil>",
		"jks.mq: {keystore: {location: keys.p12, password: changeit}, truststore: {location: trust.p12, password: changeit}}":      "<nil>",
		"jks.mq: {key: {alias: ME, password: changeit}, keystore: {location: both.jks, type: JKS}, truststore.location: both.jks}": "<nil>",

		"pem.mq: {" + identity + ", truststore.certificate: me.crt}":                   "unknown authority",
		"pem.mq: {" + identity + "}":                                                   "unknown authority",
		"pem.other: {" + roots + "}":                                                   "ssl.bundle: names no bundle",
		"pem.mq.truststore.certificate: me.key":                                        "truststore.certificate: holds no PEM certificate",
		"pem.mq.truststore.certificate: lost.crt":                                      "truststore.certificate: cannot be read from",
		"pem.mq.keystore.certificate: me.crt":                                          "keystore.private-key: is required",
		"pem.mq.keystore: {certificate: ca.crt, private-key: me.key}":                  "does not match",
		"pem.mq.keystore: {certificate: me.crt, private-key: encrypted.key}":           "private-key-password is not set",
		"jks.mq: {key.alias: you, keystore: {location: both.jks, password: changeit}}": "none with that alias",
	} {
		text := fmt.Sprintf("spring.rabbitmq: {addresses: '%v@localhost:%d%s', ssl.bundle: mq}\nspring.ssl.bundle.%s", u.User, port, u.Path, bundle)
		c, err := spring.Load(write(t, append([]string{"application.yml", text}, files...)...), quiet)
		if err == nil {
			same(t, c.Warnings, []spring.Warning(nil))
			if conn, dialErr := c.Dial(t.Context()); dialErr != nil {
				err = dialErr
			} else {
				must(t, conn.Close())
			}
		}
		mentions(t, err, want)
	}
}
