<?xml version="1.0" encoding="utf-8"?>
{% macro component(name) %}
    <component name="Microsoft-Windows-{{ name }}" processorArchitecture="amd64" publicKeyToken="31bf3856ad364e35" language="neutral" versionScope="nonSxS">
{{ caller() }}    </component>
{% endmacro %}
{% macro locales() %}
      {% for name in ("InputLocale", "SystemLocale", "UILanguage", "UserLocale") %}
      <{{ name }}>{{ edition.language }}</{{ name }}>
      {% endfor %}
{% endmacro %}
<unattend xmlns="urn:schemas-microsoft-com:unattend" xmlns:wcm="http://schemas.microsoft.com/WMIConfig/2002/State">
  <settings pass="windowsPE">
    {% call component("International-Core-WinPE") %}
      <SetupUILanguage><UILanguage>{{ edition.language }}</UILanguage></SetupUILanguage>
{{ locales() }}
    {% endcall %}
    {% call component("Setup") %}
      {# The guest meets Windows 11's requirements. Waiving them too spares a halt where Setup judges otherwise. #}
      <RunSynchronous>
        {% for check in ("TPM", "SecureBoot", "RAM") %}
        <RunSynchronousCommand wcm:action="add">
          <Order>{{ loop.index }}</Order>
          <Path>reg.exe add HKLM\SYSTEM\Setup\LabConfig /v Bypass{{ check }}Check /t REG_DWORD /d 1 /f</Path>
        </RunSynchronousCommand>
        {% endfor %}
      </RunSynchronous>
      <DiskConfiguration>
        <Disk wcm:action="add">
          <DiskID>0</DiskID>
          <WillWipeDisk>true</WillWipeDisk>
          <CreatePartitions>
            <CreatePartition wcm:action="add"><Order>1</Order><Type>EFI</Type><Size>300</Size></CreatePartition>
            <CreatePartition wcm:action="add"><Order>2</Order><Type>MSR</Type><Size>128</Size></CreatePartition>
            <CreatePartition wcm:action="add"><Order>3</Order><Type>Primary</Type><Size>{{ system_mb }}</Size></CreatePartition>
            <CreatePartition wcm:action="add"><Order>4</Order><Type>Primary</Type><Extend>true</Extend></CreatePartition>
          </CreatePartitions>
          <ModifyPartitions>
            <ModifyPartition wcm:action="add">
              <Order>1</Order><PartitionID>1</PartitionID><Format>FAT32</Format><Label>System</Label>
            </ModifyPartition>
            <ModifyPartition wcm:action="add">
              <Order>2</Order><PartitionID>3</PartitionID><Format>NTFS</Format><Label>Windows</Label><Letter>C</Letter>
            </ModifyPartition>
            {# No letter: during Setup the discs may hold D and E. #}
            <ModifyPartition wcm:action="add">
              <Order>3</Order><PartitionID>4</PartitionID><Format>NTFS</Format><Label>Data</Label>
            </ModifyPartition>
          </ModifyPartitions>
        </Disk>
      </DiskConfiguration>
      <ImageInstall>
        <OSImage>
          <InstallFrom>
            <MetaData wcm:action="add"><Key>/IMAGE/INDEX</Key><Value>{{ edition.index }}</Value></MetaData>
          </InstallFrom>
          <InstallTo><DiskID>0</DiskID><PartitionID>3</PartitionID></InstallTo>
        </OSImage>
      </ImageInstall>
      <UserData>
        <AcceptEula>true</AcceptEula>
        {% if key %}
        <ProductKey><Key>{{ key }}</Key><WillShowUI>OnError</WillShowUI></ProductKey>
        {% endif %}
      </UserData>
    {% endcall %}
  </settings>
  <settings pass="specialize">
    {% call component("Shell-Setup") %}
      <ComputerName>{{ owner.computer }}</ComputerName>
    {% endcall %}
    {% call component("Deployment") %}
      <RunSynchronous>
        <RunSynchronousCommand wcm:action="add">
          <Order>1</Order>
          <Path>reg.exe add HKLM\SYSTEM\CurrentControlSet\Control\BitLocker /v PreventDeviceEncryption /t REG_DWORD /d 1 /f</Path>
        </RunSynchronousCommand>
      </RunSynchronous>
    {% endcall %}
  </settings>
  <settings pass="oobeSystem">
    {% call component("International-Core") %}
{{ locales() }}
    {% endcall %}
    {% call component("Shell-Setup") %}
      <OOBE>
        <HideEULAPage>true</HideEULAPage>
        <HideOEMRegistrationScreen>true</HideOEMRegistrationScreen>
        <HideOnlineAccountScreens>true</HideOnlineAccountScreens>
        <HideWirelessSetupInOOBE>true</HideWirelessSetupInOOBE>
        <ProtectYourPC>3</ProtectYourPC>
      </OOBE>
      <UserAccounts>
        <LocalAccounts>
          <LocalAccount wcm:action="add">
            <Name>{{ owner.user }}</Name>
            <Group>Administrators</Group>
            <Password><Value>{{ owner.password }}</Value><PlainText>true</PlainText></Password>
          </LocalAccount>
        </LocalAccounts>
      </UserAccounts>
      <AutoLogon>
        <Enabled>true</Enabled>
        <LogonCount>9</LogonCount>
        <Username>{{ owner.user }}</Username>
        <Password><Value>{{ owner.password }}</Value><PlainText>true</PlainText></Password>
      </AutoLogon>
      <FirstLogonCommands>
        <SynchronousCommand wcm:action="add">
          <Order>1</Order>
          <CommandLine>cmd.exe /c for %d in (D E F G H) do if exist %d:\first-logon.cmd %d:\first-logon.cmd</CommandLine>
        </SynchronousCommand>
      </FirstLogonCommands>
    {% endcall %}
  </settings>
</unattend>
