import asyncio
import time
from urllib.parse import urlsplit

import httpx
import pytest
from aiohttp import web
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwk, jwt
from oidc_provider_mock import User, run_server_in_thread

from tests.identity.rig import Page, outside_service, query_of
from treadle.contracts import identity as ops
from treadle.contracts.errors import NotFound, Unauthenticated

USERS = [
    User(sub="lead", claims={"email": "Lead@Example.com", "email_verified": True, "name": "Lead"}),
    User(sub="lead@example.com", claims={"email": "lead@example.com", "email_verified": False}),
]


@pytest.fixture(scope="module")
def issuer():
    with run_server_in_thread(require_nonce=True, user_claims=USERS) as server:
        yield f"http://localhost:{server.server_port}"


def use_provider(rig, issuer, admins=()):
    rig.environ["TREADLE_SECRET_OIDC"] = "s3+cret\n"
    oidc = {"issuer": issuer, "client_id": "treadle", "client_secret": "oidc", "admins": admins}
    rig.configure(oidc=oidc)


async def at_provider(browser, then="/oauth/account", **answer):
    """The URL to which the provider sends the browser back."""
    away = await browser.get("/oauth/sign-in", params={"next": then})
    async with httpx.AsyncClient(trust_env=False, verify=False) as provider:
        return (await provider.post(away.headers["location"], data=answer)).headers["location"]


async def sign_in(rig, subject):
    browser = rig.browser()
    await browser.get(await at_provider(browser, sub=subject))
    return await rig.identity.principal((await rig.caller(browser)).principal)


async def test_a_link_survives_previews_and_signs_in_once(rig):
    link = await rig.identity.sign_in_link("owner")
    for method in ("GET", "HEAD", "GET"):
        preview = await rig.http.request(method, link)
        assert preview.status_code == 200 and "set-cookie" not in preview.headers
    fields = Page(preview).forms["/oauth/link"]
    answers = await asyncio.gather(*(rig.browser().post("/oauth/link", data=fields) for _ in "abc"))
    won, *lost = sorted(answers, key=lambda answer: answer.status_code)
    assert [answer.status_code for answer in (won, *lost)] == [303, 401, 401]
    for flag in ("__Host-", "HttpOnly", "SameSite=lax", "Secure"):
        assert flag in won.headers["set-cookie"]
    late = await rig.identity.sign_in_link("owner")
    rig.ahead = 86_401
    assert "Ask an administrator" in (await rig.http.get(late)).text


async def test_a_pasted_link_carries_on_to_the_consent_page(rig):
    browser = rig.browser()
    browser.follow_redirects = True
    fields = Page(await (await rig.client()).ask(browser)).forms["/oauth/link"]
    fields["token"] = f" {await rig.identity.sign_in_link('owner')}\r\n"
    assert "/oauth/consent" in Page(await browser.post("/oauth/link", data=fields)).forms


async def test_there_is_no_open_redirect(rig):
    browser = await rig.signed_in()
    for then in ("//a.test", "/\\a.test", "https://a.test", "/\t/a.test", "javascript:x", "/\n"):
        answer = await browser.get("/oauth/sign-in", params={"next": then})
        assert answer.headers["location"] == "/console/"


async def test_a_person_makes_a_token_and_signs_out(rig):
    browser = await rig.signed_in(person := await rig.person())
    page, cookie = Page(await browser.get("/oauth/account")), dict(browser.cookies).popitem()[1]
    assert page.boxes == {"read": True, "write": True, "approve": False, "admin": False}
    fields = page.forms["/oauth/account"] | {"name": "laptop", "read": "on"}
    bad = await browser.post("/oauth/account", data=fields | {"expires_in_days": "9" * 30})
    assert bad.status_code == 400 and "expires_in_days" in bad.text
    token = Page(await browser.post("/oauth/account", data=fields)).inputs["token"]
    caller = await rig.authenticate(token)
    assert (caller.principal, caller.scopes) == (person, {"read"})
    assert (await browser.post("/oauth/sign-out", data={"csrf": "x"})).status_code == 403
    await browser.post("/oauth/sign-out", data=page.forms["/oauth/sign-out"])
    assert not browser.cookies
    with pytest.raises(Unauthenticated):
        await rig.identity.authenticate_session(cookie)


async def test_what_a_session_set_up_outlasts_signing_out_but_not_a_revocation(rig):
    browser = await rig.signed_in(person := await rig.person())
    caller = await rig.caller(browser)
    await rig.identity.sign_out(browser.cookies["__Host-treadle_session"])
    assert await rig.identity.still_stands(caller.credential)
    await rig.do(ops.UPDATE_PRINCIPAL, principal_id=person, revoke_credentials=True)
    assert not await rig.identity.still_stands(caller.credential)


async def test_a_session_expires(rig):
    browser = await rig.signed_in()
    rig.ahead = 12 * 3600 + 1
    with pytest.raises(Unauthenticated):
        await rig.caller(browser)


async def test_people_are_their_subjects_and_only_a_verified_address_counts(rig, issuer):
    use_provider(rig, issuer + "/", admins=["lead@example.com"])
    lead, pretender = await sign_in(rig, "lead"), await sign_in(rig, "lead@example.com")
    assert (lead.name, lead.email, lead.platform_admin) == ("Lead", "lead@example.com", True)
    assert (pretender.email, pretender.platform_admin) == (None, False)
    assert (
        await rig.identity.find_principal("lead@example.com") == lead == await sign_in(rig, "lead")
    )


async def test_the_list_of_admins_grants_once_and_a_disabled_person_stays_out(rig, issuer):
    use_provider(rig, issuer)
    assert not (await sign_in(rig, "lead")).platform_admin
    use_provider(rig, issuer, admins=["lead"])
    lead = await sign_in(rig, "lead")
    await rig.do(ops.UPDATE_PRINCIPAL, principal_id=lead.id, platform_admin=False)
    assert lead.platform_admin and not (await sign_in(rig, "lead")).platform_admin
    await rig.do(ops.UPDATE_PRINCIPAL, principal_id=lead.id, disabled=True)
    assert (await rig.http.get(await at_provider(rig.http, sub="lead"))).status_code == 403


async def test_only_the_browser_that_began_a_sign_in_can_finish_it(rig, issuer):
    use_provider(rig, issuer)
    mine, other = rig.browser(), rig.browser()
    back = await at_provider(mine, "/oauth/account?a=b,c", sub="lead")
    assert (await other.get(back)).status_code == 401
    others = query_of(await at_provider(other, sub="lead"))
    assert (await other.get(back)).status_code == 401
    # Someone else's code under one's own state: the nonce gives it away.
    swapped = query_of(back) | {"code": others["code"]}
    assert "nonce" in (await mine.get("/oauth/callback", params=swapped)).text
    assert query_of((await mine.get(back)).headers["location"]) == {"a": "b,c"}
    assert "access_denied" in (await other.get(await at_provider(other, action="deny"))).text


async def test_two_tabs_can_sign_in_at_once(rig, issuer):
    use_provider(rig, issuer)
    backs = {then: await at_provider(rig.http, then, sub="lead") for then in ("/a", "/b")}
    for then, back in backs.items():
        assert (await rig.http.get(back)).headers["location"] == then


class Entra:
    """A stand-in with the habits of Entra ID's v2.0 endpoints."""

    key = jwk.RSAKey.generate_key(2048, {"kid": "k", "use": "sig"})

    def __init__(self, rig):
        self.rig, self.signer = rig, self.key

    async def answer(self, request):
        if request.path.endswith("openid-configuration"):
            tenant = "{tenantid}" if "/common/" in request.path else "tenant-1"
            paths = {name: f"{self.url}/{name}" for name in ("token_endpoint", "jwks_uri")}
            methods = ["client_secret_post", "private_key_jwt", "client_secret_basic"]
            return web.json_response(
                paths
                | {"issuer": f"{self.url}/{tenant}/v2.0", "authorization_endpoint": self.url}
                | {"token_endpoint_auth_methods_supported": methods}
            )
        if request.path == "/jwks_uri":
            key = self.key.as_dict(private=False) | {"x5t": "k", "cloud_instance_name": "c"}
            return web.json_response({"keys": [{"kty": "future", "kid": "f"}, key]})
        fields = await request.post()
        assert fields["client_secret"] == "s3+cret"
        assert create_s256_code_challenge(fields["code_verifier"]) == self.asked["code_challenge"]
        claims = {"iss": f"{self.url}/tenant-1/v2.0", "aud": "treadle", "sub": "pairwise"}
        claims |= {"tid": "tenant-1", "oid": "object-1", "email": "dev@example.com"}
        claims |= {"nonce": self.asked["nonce"], "iat": time.time() + 20, "exp": time.time() + 99}
        token = jwt.encode({"alg": "RS256", "kid": "k"}, claims | self.claims, self.signer)
        return web.json_response({"id_token": token, "access_token": "x", "expires_in": "3599"})

    async def sign_in(self, **claims):
        self.claims, self.browser = claims, self.rig.browser()
        self.asked = query_of((await self.browser.get("/oauth/sign-in")).headers["location"])
        back = {"state": self.asked["state"], "code": "c"}
        return await self.browser.get(urlsplit(self.asked["redirect_uri"]).path, params=back)

    async def person(self, **claims):
        await self.sign_in(**claims)
        return await self.rig.identity.principal((await self.rig.caller(self.browser)).principal)


@pytest.fixture
async def entra(rig):
    made = Entra(rig)
    async with outside_service(made.answer) as made.url:
        use_provider(rig, f"{made.url}/tenant-1/v2.0", admins=["object-1"])
        yield made


async def test_entra_admins_are_object_ids_and_addresses_need_xms_edov(rig, entra):
    first = await entra.person()
    assert (first.platform_admin, first.email) == (True, None)
    assert (await entra.person(xms_edov=True)).email == "dev@example.com"
    await entra.person(xms_edov=True, email="new@example.com")
    with pytest.raises(NotFound):
        await rig.identity.find_principal("dev@example.com")
    assert not (await entra.person(sub="guest", tid="tenant-2")).platform_admin


async def test_a_wrong_id_token_signs_nobody_in(rig, entra):
    for claims in (
        {"iss": f"{entra.url}/tenant-2/v2.0"},
        {"aud": "another"},
        {"aud": ["treadle", "another"], "azp": "another"},
        {"nonce": None},
        {"exp": 1},
        {"sub": ""},
    ):
        assert (await entra.sign_in(**claims)).status_code == 401, claims
    entra.signer = jwk.RSAKey.generate_key(2048)
    assert (await entra.sign_in()).status_code == 401
    assert len((await rig.do(ops.LIST_PRINCIPALS)).principals) == 1


async def test_a_wrong_setting_is_named(rig, entra):
    del rig.environ["TREADLE_SECRET_OIDC"]
    assert "server.oidc.client_secret" in (await entra.sign_in()).text
    for tenant, fix in (("common", "every Entra ID tenant"), ("example.com", "tenant-1/v2.0")):
        use_provider(rig, f"{entra.url}/{tenant}/v2.0")
        answer = await rig.http.get("/oauth/sign-in")
        assert answer.status_code == 503 and fix in answer.text and "oidc.issuer" in answer.text
