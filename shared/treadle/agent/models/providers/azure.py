"""Azure OpenAI's v1 API, where a model's name is a deployment's. With no key, the host signs in."""

from treadle.agent.models.endpoint import Endpoint
from treadle.agent.models.providers.openai import OpenAI
from treadle.contracts.errors import BadInput
from treadle.contracts.models import ModelChoice

SCOPE = "https://cognitiveservices.azure.com/.default"


class AzureOpenAI(OpenAI):
    name = "azure"
    own_names = "(?!)"
    api = OpenAI.api._replace(
        key_variable="AZURE_OPENAI_API_KEY", url_variable="AZURE_OPENAI_BASE_URL", default_url=""
    )

    async def endpoint_now(self, model: ModelChoice) -> Endpoint:
        tokens = self.services.tokens
        if not tokens or model.credential or self._is_set(self.api.key_variable):
            return await super().endpoint_now(model)
        endpoint = Endpoint(self.api, self.services.environ, None, await tokens(SCOPE))
        endpoint.key_variable = "the app's role on the resource (Cognitive Services OpenAI User)"
        return endpoint

    def _endpoint(self, credential: str | None) -> Endpoint:
        if not self._is_set(self.api.url_variable):
            raise BadInput(
                f"{self.api.url_variable} is not set. Set it to "
                "https://NAME.openai.azure.com/openai/v1"
            )
        if not (self.services.tokens or self._is_set(self.api.key_variable)):
            raise BadInput(f"{self.api.key_variable} is not set. Set it to your API key.")
        return super()._endpoint(credential)


PROVIDER = AzureOpenAI
